"""Walk finished trees."""
