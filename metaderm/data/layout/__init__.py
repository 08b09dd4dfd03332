"""Reading a user's folder in four steps: find the tables, their files and their labels, and join them."""
