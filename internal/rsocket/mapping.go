package rsocket

const (
	// MappingSize is the size of an entry in the table of mappings.
	MappingSize = 8 + DescriptorSize
	// MaxMappings is the largest table that a Hello counts entry by entry.
	MaxMappings = 128
)
