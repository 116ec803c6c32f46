"""Decision rules on a fixed model's class probabilities: applying one, and searching for one."""
