package mmio

func toDevice()

func fromDevice()
