package nccl

var CopyTimeout = &copyTimeout

func (d *Device) Copies() *Stream { return d.copies }
