#include "codec.h"

#include <stdlib.h>
#include <string.h>

static const char *const LAYOUTS[] = {MESSAGE_LAYOUTS};

struct bytes text_bytes(const char *text) {
    return (struct bytes){text, text ? strlen(text) : 0};
}

static void append(struct frame *frame, const void *data, uint64_t size) {
    if (!frame->size)
        frame->size = sizeof(struct frame_header);
    frame->failed |= size > MAX_FRAME_BYTES - frame->size;
    if (!frame->failed && frame->size + size > frame->room) {
        size_t room = 2 * frame->size + size + 256;
        unsigned char *grown = realloc(frame->data, room);
        frame->failed = !grown;
        frame->data = grown ? grown : frame->data;
        frame->room = grown ? room : frame->room;
    }
    if (!frame->failed && size) {
        memcpy(frame->data + frame->size, data, size);
        frame->size += size;
    }
}

void frame_add(struct frame *frame, const void *message) {
    const unsigned char *field = message;
    int64_t kind;
    memcpy(&kind, field, sizeof kind);
    append(frame, field, sizeof kind);
    field += sizeof kind;
    for (const char *letter = LAYOUTS[kind]; *letter; letter++) {
        if (*letter == 'n') {
            append(frame, field, sizeof(int64_t));
            field += sizeof(int64_t);
        } else {
            struct bytes bytes;
            memcpy(&bytes, field, sizeof bytes);
            append(frame, &bytes.size, sizeof bytes.size);
            append(frame, bytes.data, bytes.size);
            field += sizeof bytes;
        }
    }
}

bool frame_seal(struct frame *frame) {
    append(frame, NULL, 0);
    if (!frame->failed)
        memcpy(frame->data, &(struct frame_header){VERSION, frame->size - sizeof(struct frame_header)},
               sizeof(struct frame_header));
    return !frame->failed;
}

void frame_free(struct frame *frame) {
    free(frame->data);
    *frame = (struct frame){0};
}

static const void *take(struct bytes *rest, uint64_t size) {
    const unsigned char *taken = rest->data;
    if (size > rest->size)
        return NULL;
    *rest = (struct bytes){taken + size, rest->size - size};
    return taken;
}

static bool take_number(struct bytes *rest, void *number) {
    const void *taken = take(rest, sizeof(int64_t));
    if (taken)
        memcpy(number, taken, sizeof(int64_t));
    return taken;
}

bool order_read(struct bytes *rest, union order *order) {
    memset(order, 0, sizeof *order);
    if (!take_number(rest, &order->message) || order->message < FIRST_ORDER ||
        order->message >= MESSAGE_KINDS)
        return false;
    unsigned char *field = (unsigned char *)order + sizeof order->message;
    for (const char *letter = LAYOUTS[order->message]; *letter; letter++) {
        struct bytes bytes = {0};
        if (!take_number(rest, *letter == 'n' ? (void *)field : &bytes.size))
            return false;
        if (*letter == 'b' && !(bytes.data = take(rest, bytes.size)))
            return false;
        if (*letter == 'b')
            memcpy(field, &bytes, sizeof bytes);
        field += *letter == 'n' ? sizeof(int64_t) : sizeof bytes;
    }
    return true;
}

size_t size_from(int64_t number) {
    return number < 0 ? 0 : (uint64_t)number > SIZE_MAX ? SIZE_MAX : (size_t)number;
}
