// Package vnet is one local cluster's private network: a bridge in a network
// namespace of its own, which a bind mount on a file (the pin) keeps alive.
//
// It never changes the host's links, routes, sysctls or firewall, so the way
// out is a proxy in user space rather than NAT. It works only on Linux.
package vnet
