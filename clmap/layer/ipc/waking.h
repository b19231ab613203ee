// A mapper that starts late, or not at all, as start_record.py has it. Until it is awake, launches run at
// home unseen, and what it should hear of the program's builds is kept for it.
//
// One that is *asleep* has not been started. It is started when the program builds something new, or runs
// clearly longer than it did. One that is *starting* is awake once it has taken up the shared memory.
#pragma once
#include "ipc/codec.h"

bool waking_is_asleep(void);
// Whether a question is to be asked now. The first also starts a mapper whose time has come.
bool waking_may_ask(void);
bool waking_is_over(void);
// At the process's end. If it has grown long after its last launch, its next run waits for the mapper.
void waking_part(const struct bye_message *bye);
// For what cannot do without the mapper: from now on it is waited for.
void waking_insist(void);

// The program has made a context. Greets the mapper, unless that may sleep on.
void waking_note_context(void);
void waking_note_build(uint32_t digest);
// As `channel_tell`, once the mapper is awake.
void waking_tell(struct packet *packet);
