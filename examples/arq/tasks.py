"""An ordinary arq app. `python tasks.py` enqueues a few jobs."""

import asyncio
import os

from arq import create_pool
from arq.connections import RedisSettings


async def nap(ctx, seconds):
    print(f"{ctx['job_id']} begins", flush=True)
    await asyncio.sleep(seconds)
    print(f"{ctx['job_id']} ends", flush=True)


class WorkerSettings:
    functions = (nap,)
    redis_settings = RedisSettings.from_dsn(os.environ["REDIS_URL"])
    poll_delay = 0.1  # also how soon an idle worker hears an order


async def main():
    redis = await create_pool(WorkerSettings.redis_settings)
    for _ in range(30):
        await redis.enqueue_job("nap", 0.2)
    await redis.aclose()


if __name__ == "__main__":
    asyncio.run(main())
