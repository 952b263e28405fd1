"""The changes that forms ask for. One that cannot be undone first says what it touches."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from flask import Blueprint, abort, redirect, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug.wrappers import Response

from jobpool.fleet import Changed, Fleet
from jobpool.web.formats import counted
from jobpool.web.views.listing import checked
from jobpool.web.visit import visit

pages = Blueprint("changes", __name__)


@dataclass(frozen=True)
class Action:
    """A change to some jobs, with the words for it."""

    run: Callable[[Fleet, Sequence[str]], Changed]
    verb: str
    past: str
    noun: str
    effect: str
    destroys: bool = False  # else it asks only before it touches several


ACTIONS = {
    "retry": Action(
        Fleet.retry,
        "Retry",
        "Retried",
        "failed job",
        effect="Each goes back to its queue, with all its retries.",
    ),
    "run": Action(
        Fleet.run_now,
        "Run",
        "Enqueued",
        "scheduled job",
        effect="Each goes to its queue now, and not at its time.",
    ),
    "delete": Action(
        Fleet.delete,
        "Delete",
        "Deleted",
        "failed job",
        effect="This cannot be undone. Jobs that fail from now on are kept.",
        destroys=True,
    ),
    "cancel": Action(
        Fleet.cancel,
        "Cancel",
        "Cancelled",
        "job",
        effect="A job that waits will never run, and one that runs is interrupted. "
        "This cannot be undone.",
        destroys=True,
    ),
    "clear": Action(
        lambda fleet, refs: fleet.clear_queue(refs[0]),
        "Discard",
        "Discarded",
        "waiting job",
        effect="This cannot be undone. Jobs that are enqueued from now on are kept.",
        destroys=True,
    ),
}
BY_STATE = {
    "waiting": ["cancel"],
    "running": ["cancel"],
    "scheduled": ["run", "cancel"],
    "failed": ["retry", "delete"],
}


@pages.app_template_global()
def changes_of(state: str) -> list[str]:
    return BY_STATE.get(state, [])


@pages.post(f"/jobs/<any({', '.join(ACTIONS)}):name>")
def jobs(name: str) -> ResponseReturnValue:
    """A row's own button sends `only`, which goes before whatever is ticked."""
    action, refs = ACTIONS[name], request.form.getlist("only") or request.form.getlist("ref")
    if not refs:
        return _back("warn", "Nothing was selected.")
    with checked():
        count = visit.fleet.count(refs)
        if (action.destroys or count > 1 or "ask" in request.form) and not _is_confirmed():
            jobs = counted(count, action.noun)
            return _ask(f"{action.verb} {jobs}", action.effect, refs, destroys=action.destroys)
        changed = action.run(visit.fleet, refs)
    text = f"{action.past} {counted(changed.done, action.noun)}{_subject()}."
    text += f" {changed.gone:,} had already gone." if changed.gone else ""
    text += "".join(f" Left {count:,}: {why}." for why, count in changed.left.items())
    return _back("warn" if changed.gone or changed.left else "good", text)


@pages.post("/pause")
def pause() -> ResponseReturnValue:
    if not (queue := request.form.get("queue")) and not _is_confirmed():
        waiting = counted(visit.fleet.counts().waiting, "waiting job")
        effect = f"No job starts on any host, which holds up {waiting}. Running jobs finish."
        return _ask("Pause all queues", effect, destroys=False)
    with checked():
        visit.fleet.pause(queue or None)
    return _back("good", f"Paused the queue {queue}." if queue else "Paused all queues.")


@pages.post("/resume")
def resume() -> Response:
    with checked():
        visit.fleet.resume((queue := request.form.get("queue")) or None)
    return _back(
        "good", f"Resumed the queue {queue}." if queue else "Lifted the pause of all queues."
    )


@pages.post("/schedules/run")
def run_schedule() -> Response:
    name = request.form["name"]
    try:
        id = visit.fleet.run_schedule(name)
    except LookupError:
        abort(404, f"There is no schedule {name} any more.")
    if id is None:
        return _back("warn", f"The last run of {name} has not ended, so it was not enqueued.")
    return _back("good", f"Enqueued {name}.")


@pages.post("/batches/cancel")
def cancel_batch() -> ResponseReturnValue:
    id = request.form["ref"]
    try:
        batch = visit.fleet.batch(id)
    except LookupError:
        abort(404, f"There is no batch {id} any more.")
    jobs = counted(batch.pending, "pending job")
    if not _is_confirmed():
        effect = "What was to follow its success will not run. This cannot be undone."
        return _ask(f"Cancel a batch with {jobs}", effect, [id], destroys=True)
    if not visit.fleet.cancel_batch(id):
        return _back("warn", "The batch had already ended.")
    return _back("good", f"Cancelled a batch with {jobs}.")


def _is_confirmed() -> bool:
    return "confirmed" in request.form


def _subject() -> str:
    """What the jobs have in common, in the words of the button that was pressed."""
    return f" {subject}" if (subject := request.args.get("subject")) else ""


def _ask(action: str, effect: str, refs: Sequence[str] = (), *, destroys: bool) -> str:
    return render_template(
        "confirm.html",
        action=action,
        subject=_subject(),
        effect=effect,
        refs=refs,
        destroys=destroys,
        back=_origin(),
    )


def _back(tone: str, text: str) -> Response:
    response = redirect(_origin(), 303)
    visit.leave_notice(response, tone, text)
    return response


def _origin() -> str:
    """The page that the form was on, if it is one of ours."""
    back = request.form.get("back", "")
    is_ours = re.fullmatch(rf"{re.escape(visit.root)}[a-z]*(\?[!-~]*)?", back)
    return back if is_ours else visit.root
