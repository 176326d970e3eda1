// The provider process and the Go test exchange messages of 64-bit words: a
// kind, a count, and that many words. wire_test.go is the other end.
#include <stddef.h>
#include <stdint.h>

enum descriptor { FROM_TEST = 3, TO_TEST, ARENA };

enum kind {
	REPLY,

	// What the process asks of the fake kernel, in the middle of a verb.
	COMMAND,
	ALLOC,
	FREE,
	MAP,
	RINGING,
	STORED,

	// The verbs that the test asks for.
	OPEN,
	CREATE_CQ,
	RESIZE_CQ,
	ARM_CQ,
	CQ_EVENT,
	POLL_CQ,
	CREATE_SRQ,
	POST_SRQ,
	DESTROY_SRQ,
	CREATE_QP,
	MODIFY_QP,
	POST_SEND,
	POST_RECV,
	DESTROY_QP,
	CREATE_AH,
	TIME_SENDS,
};

struct message {
	uint64_t kind, count;
	uint64_t words[32768];
	size_t taken;
};

_Noreturn void die(const char *why);

void begin(struct message *, enum kind);
void put(struct message *, uint64_t word);
void put_bytes(struct message *, const void *bytes, size_t size);
void transmit(const struct message *);

// receive exits when the test has hung up.
void receive(struct message *);
uint64_t take(struct message *);
void *take_bytes(struct message *, size_t *size);

// Defined in kernel.c: the memory that the test shares.
extern uintptr_t arena, arena_size;

// Defined in registers.c.
void *trapped_page(uint64_t offset, size_t size);
void report_stores(void);
