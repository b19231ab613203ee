"""What clmap costs a program, in seconds. The starts are measured CPU time, on a PC."""

COMMAND_S = 0.03
"""`clmap run` itself, before the program begins, in every run."""
START_S, FOLLOWER_S = 0.15, 0.105
"""The mapper's start, of one core, beside the program's set-up; and that of one which only follows a plan."""
KEEPER_S = 0.065
"""The keeper's start: beside the mapper's if the last plan held a clock, and else when one first is."""
MODEL_S, PREDICTION_S = 0.025, 1.2e-3
"""Loading the model, once in a run, and then asking about a route."""
ANALYSIS_S = 0.15
"""Of one source, in the background. It is cached."""
QUESTION_S = 2e-4
SWITCH_S = 1.5e-4
"""The writes to sysfs, to which the board adds its regulator's time."""
LAUNCH_S, USES_S, TIMED_S, MOVED_S = 1e-6, 1e-6, 2e-5, 5e-6
"""For each launch; and more for one whose buffers are told, one that is timed, and one that leaves home."""
LOAD_S, KERNEL_S = 5e-3, 3e-4
"""Loading a cached build on a device, and making one of its kernels."""
WORKER_S = 0.24
"""Starting the process in which rehearsals and slices run, in the background, once in a run."""
RECORD_S_PER_BYTE = 2e-9
"""Taking a buffer's contents to or from that process."""
TICK_S = 0.05
"""How often the mapper reads the ring when it is asked nothing."""
WATCH_S = 0.25
"""How often it reads the clocks back."""
