"""Private: the folder that `clmap run` puts on PYTHONPATH. Any other module here could shadow a program's."""
