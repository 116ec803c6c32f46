"""The mathematics: arrays in, arrays out, every result rounded to the safe side."""
