"""A shop in PynamoDB: an order and its stock change together, and an index finds the orders."""

import os
import time

from pynamodb.attributes import NumberAttribute, UnicodeAttribute
from pynamodb.connection import Connection
from pynamodb.exceptions import TransactWriteError
from pynamodb.indexes import AllProjection, GlobalSecondaryIndex
from pynamodb.models import Model
from pynamodb.transactions import TransactWrite

ENDPOINT = os.environ["AWS_ENDPOINT_URL"]


class Product(Model):
    class Meta:
        table_name = "example-products"
        host = ENDPOINT
        billing_mode = "PAY_PER_REQUEST"

    name = UnicodeAttribute(hash_key=True)
    stock = NumberAttribute()


class ByCustomer(GlobalSecondaryIndex["Order"]):
    class Meta:
        index_name = "by-customer"
        projection = AllProjection()

    customer = UnicodeAttribute(hash_key=True)
    number = NumberAttribute(range_key=True)


class Order(Model):
    class Meta:
        table_name = "example-orders"
        host = ENDPOINT
        billing_mode = "PAY_PER_REQUEST"

    number = NumberAttribute(hash_key=True)
    customer = UnicodeAttribute()
    product = UnicodeAttribute()
    quantity = NumberAttribute()
    by_customer = ByCustomer()


def place(order: Order) -> bool:
    """Returns False, and changes nothing, if there is too little in stock."""
    try:
        with TransactWrite(connection=Connection(host=ENDPOINT)) as transaction:
            transaction.save(order, condition=Order.number.does_not_exist())
            transaction.update(
                Product(order.product),
                actions=[Product.stock.add(-order.quantity)],
                condition=Product.stock >= order.quantity,
            )
    except TransactWriteError as error:
        # PynamoDB sends puts before updates, and gives None for an action that did not fail.
        codes = [reason and reason.code for reason in error.cancellation_reasons]
        if codes != [None, "ConditionalCheckFailed"]:
            raise
        return False
    return True


def main() -> None:
    Product.create_table(wait=True)
    Order.create_table(wait=True)
    Product("lamp", stock=5).save()

    wanted = [("ada", 2), ("grace", 1), ("ada", 9), ("ada", 1)]
    for number, (customer, quantity) in enumerate(wanted, start=1):
        placed = place(Order(number, customer=customer, product="lamp", quantity=quantity))
        print(f"order {number}:", "placed" if placed else "out of stock")
    print("lamps left:", Product.get("lamp", consistent_read=True).stock)

    # A global index follows its table a moment later.
    for _ in range(100):
        numbers = [order.number for order in Order.by_customer.query("ada")]
        if len(numbers) == 2:
            break
        time.sleep(0.1)
    print("ada's orders:", numbers)

    Order.delete_table()
    Product.delete_table()


if __name__ == "__main__":
    main()
