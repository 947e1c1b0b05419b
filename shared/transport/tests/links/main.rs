//! Real hosts on threads of their own, joined over loopback.

mod frames;
mod hosts;
mod node;
mod peers;
