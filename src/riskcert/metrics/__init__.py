"""One definition per metric: its names, its claims, and how its interval follows from them."""
