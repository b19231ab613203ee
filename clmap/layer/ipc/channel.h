// Talking to the mapper. Each conversation has a connection of its own, so the layer keeps no descriptor that
// the program could close or reuse, and no thread waits for another's answer.
#pragma once
#include "ipc/codec.h"

// Whether the environment names a mapper. If it does not, the layer stands aside.
bool channel_configure(void);
// The environment will name another mapper. A process that has greeted one keeps it.
void channel_forget(void);
// Starts the mapper, unless it is running. It is no child of the program's.
void channel_start(void);
// Says hello, once in each process. Returns whether the mapper is there to decide.
bool channel_greet(void);

// Carries out one order, and may add its outcome to `reply`. Returns false for one that makes no sense.
typedef bool (*obey_function)(const union order *order, struct packet *reply, void *data);

// Both free the packet, and do nothing once the mapper is lost. The first does not wait for it.
void channel_tell(struct packet *packet);
bool channel_converse(struct packet *packet, obey_function obey, void *data);

// For news that can wait for the next question. Both need the lock.
void channel_tell_later(const void *message);
struct packet channel_take_news(void);

// Adds the process's environment, folder and overrides. NULL stands for the overrides that it has.
void channel_add_environment(struct packet *packet, const char *given);
void channel_keep_overrides(const char *given);

// Gives up on the mapper for good, with one warning.
void channel_lose(void);
void channel_part(const struct bye_message *bye);
void channel_reset_in_child(void);
