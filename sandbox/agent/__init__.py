"""The IPython kernel as it runs inside a cellgate sandbox. See docs/kernel.md."""
