"""Private: what `import clmap` puts in a Python program."""
