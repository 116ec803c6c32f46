"""Seeds, splits and checks that rows are independent. Nothing here imports torch."""
