package netconn

// Kept returns how many addresses and entries are.
func Kept() (addresses, entries int) {
	owners.Lock()
	addresses = len(owners.of)
	owners.Unlock()
	registry.Lock()
	defer registry.Unlock()
	return addresses, len(registry.open)
}
