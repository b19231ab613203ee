"""What makes it safe, or unsafe, to run a kernel on another device."""
