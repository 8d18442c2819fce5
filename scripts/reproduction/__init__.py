"""The commands behind the figures in the docs, and the table and plot generated from them."""
