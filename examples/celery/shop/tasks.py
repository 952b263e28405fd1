from shop.celery import app


@app.task(autoretry_for=[ConnectionError], retry_backoff=True)
def send_receipt(address):
    return f"sent to {address}"


@app.task
def check_stock():
    print("the stock is checked")


@app.task(acks_late=True)
def sum_sales(*amounts):
    return sum(amounts)
