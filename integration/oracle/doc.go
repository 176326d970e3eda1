// Package oracle tests the hardware back ends against the vendors' own code.
//
// The program in testdata runs libibverbs and an unmodified provider in a
// process of its own. It and our back end each get a fake kernel, with the same
// emulated adapter behind it, and the same seeded random verbs. After every verb
// these must be equal on the two sides:
//
//   - the results, completions included;
//   - the sizes and the driver's private data in the commands that make objects;
//   - the stores to registers: offset, width, value and order;
//   - every ring and doorbell record, byte for byte, and those of the verb's own
//     queue also at the moment of each doorbell.
//
// Each family lists its deliberate differences beside its test.
//
// This shows what the vendor's code writes and accepts. It says nothing of what
// an adapter does, nor of the order of stores within a ring between doorbells.
// The tests need Linux on amd64, a C compiler, and Debian's libibverbs-dev and
// ibverbs-providers.
package oracle
