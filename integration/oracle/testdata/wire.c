#include "wire.h"

#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { WORD = sizeof(uint64_t), HEADER = offsetof(struct message, words) };

void die(const char *why)
{
	fprintf(stderr, "provider process: %s\n", why);
	_exit(1);
}

void begin(struct message *m, enum kind kind)
{
	m->kind = kind;
	m->count = 0;
}

void put(struct message *m, uint64_t word)
{
	if (m->count == sizeof m->words / WORD)
		die("a message is too long");
	m->words[m->count++] = word;
}

void put_bytes(struct message *m, const void *bytes, size_t size)
{
	put(m, size);
	for (size_t done = 0; done < size; done += WORD) {
		uint64_t word = 0;
		memcpy(&word, (const char *)bytes + done, size - done < WORD ? size - done : WORD);
		put(m, word);
	}
}

void transmit(const struct message *m)
{
	long size = HEADER + m->count * WORD;
	if (syscall(SYS_write, TO_TEST, m, size) != size)
		die("cannot write to the test");
}

// The test sends one message and then waits, so a read never takes part of the next.
void receive(struct message *m)
{
	size_t size = 0;
	while (size < HEADER || size < HEADER + m->count * WORD) {
		ssize_t n = read(FROM_TEST, (char *)m + size, HEADER + sizeof m->words - size);
		if (n <= 0)
			_exit(0);
		size += n;
	}
	m->taken = 0;
}

uint64_t take(struct message *m)
{
	if (m->taken >= m->count)
		die("a message is too short");
	return m->words[m->taken++];
}

void *take_bytes(struct message *m, size_t *size)
{
	*size = take(m);
	void *bytes = &m->words[m->taken];
	m->taken += (*size + WORD - 1) / WORD;
	return bytes;
}
