// Register pages are inaccessible. A store to one faults, and the handler notes
// its offset, width and value and steps over it. This is for amd64 only.
#define _GNU_SOURCE
#include "wire.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

static struct page {
	uintptr_t start;
	size_t size;
	uint64_t offset; // in the device file
} pages[8];
static size_t page_count;

// A burst is a run of 8-byte stores to ascending addresses.
static uintptr_t burst_continues_at;
static struct message stores, call;

struct store {
	size_t instruction_size, width;
	uint64_t value;
};

// decode knows one instruction: MOV from a 32- or 64-bit register to memory.
static struct store decode(const greg_t *registers)
{
	static const int by_number[] = {
		REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
		REG_R8, REG_R9, REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
	};
	enum { REX = 0x40, REX_WIDE = 8, REX_HIGH_SOURCE = 4, MOV = 0x89, HAS_SIB = 4, NO_BASE = 5 };

	const uint8_t *start = (const uint8_t *)registers[REG_RIP], *next = start;
	uint8_t rex = (*next & 0xf0) == REX ? *next++ : 0;
	if (*next++ != MOV)
		die("a register was read, or written with an unknown instruction");

	uint8_t mode = *next >> 6, source = *next >> 3 & 7, base = *next & 7;
	next++;
	if (base == HAS_SIB)
		base = *next++ & 7;
	if (mode == 1)
		next += 1;
	else if (mode == 2 || base == NO_BASE)
		next += 4;

	uint64_t value = registers[by_number[source + (rex & REX_HIGH_SOURCE ? 8 : 0)]];
	return (struct store){next - start, rex & REX_WIDE ? 8 : 4, rex & REX_WIDE ? value : (uint32_t)value};
}

static const struct page *page_of(uintptr_t address)
{
	for (size_t i = 0; i < page_count; i++)
		if (address - pages[i].start < pages[i].size)
			return &pages[i];
	die("segmentation fault");
}

static void on_fault(int signal, siginfo_t *fault, void *context)
{
	greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
	uintptr_t address = (uintptr_t)fault->si_addr;
	const struct page *page = page_of(address);
	struct store store = decode(registers);

	if (address != burst_continues_at) {
		// Hold still while the test looks at the rings as the adapter would.
		begin(&call, RINGING);
		transmit(&call);
		receive(&call);
	}
	burst_continues_at = store.width == 8 ? address + 8 : 0;

	put(&stores, page->offset);
	put(&stores, address - page->start);
	put(&stores, store.width);
	put(&stores, store.value);
	registers[REG_RIP] += store.instruction_size;
}

void *trapped_page(uint64_t offset, size_t size)
{
	void *start = (void *)syscall(SYS_mmap, NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (start == MAP_FAILED || page_count == sizeof pages / sizeof *pages)
		die("cannot map a register page");
	pages[page_count++] = (struct page){(uintptr_t)start, size, offset};
	sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
	return start;
}

void report_stores(void)
{
	if (stores.count) {
		stores.kind = STORED;
		transmit(&stores);
	}
	stores.count = burst_continues_at = 0;
}
