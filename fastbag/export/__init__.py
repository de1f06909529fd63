"""A fitted model in the forms that other libraries read."""
