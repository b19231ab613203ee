"""What clmap costs a program, in seconds. Where docs/results.md has measured it, the figure is from there."""

START_S, FOLLOWER_S = 0.135, 0.08
"""The mapper's start, of one core, beside the program's set-up; and that of one which only follows a plan."""
KEEPER_S = 0.075
"""The first time in a run that a clock is held."""
MODEL_S, PREDICTION_S = 0.025, 1.2e-3
"""Loading the model, once in a run, and then asking about a route."""
ANALYSIS_S = 0.2
"""Of one source, in the background. It is cached."""
QUESTION_S = 2e-4
SWITCH_S = 1.5e-4
"""The writes to sysfs, to which the board adds its regulator's time."""
LAUNCH_S, USES_S, TIMED_S, MOVED_S = 1e-6, 1e-6, 2e-5, 5e-6
"""For each launch; and more for one whose buffers are told, one that is timed, and one that leaves home."""
LOAD_S, KERNEL_S = 5e-3, 3e-4
"""Loading a cached build on a device, and making one of its kernels."""
WORKER_S = 0.5
"""Starting the process in which rehearsals and slices run, in the background, once in a run."""
RECORD_S_PER_BYTE = 2e-9
"""Taking a buffer's contents to or from that process."""
TICK_S = 0.05
"""How often the mapper reads the ring when it is asked nothing."""
WATCH_S = 0.25
"""How often it reads the clocks back."""
