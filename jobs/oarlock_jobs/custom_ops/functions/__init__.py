"""`oarlock.custom_op`: operators written as plain functions, which become the same `Custom` node as a Prop class."""
