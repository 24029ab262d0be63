"""What each way of doing something costs, and the picking among them. Rules only list the ways."""
