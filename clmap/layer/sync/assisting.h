// Without a thread in `clFinish`, some drivers are a core short; see `works_in_finish`. While the layer holds
// the program up, such a driver would be slowed, and would be timed as slower than it is.
#pragma once
#include <stdbool.h>
#include <stdint.h>

// Finishes the busy queues of such drivers, unless that could wait for the program. Called without the lock.
void assist_drivers(int64_t patience_ms);
// Whether a thread that outlasted its patience is still in a driver.
bool is_assisting(void);
