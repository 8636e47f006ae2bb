//go:build !linux

package agent

func releaseCode() {}
