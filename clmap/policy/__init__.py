"""Private: decisions at run time. Nothing here imports scikit-learn."""
