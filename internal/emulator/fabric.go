// Package emulator stands in for the Linux RDMA subsystem, the adapters and the
// network between them, beneath the unchanged cm, verbs and back ends.
package emulator
