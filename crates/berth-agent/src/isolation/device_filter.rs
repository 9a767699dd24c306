//! Version 2 of cgroups has no list of devices. It asks a BPF program about each one that is opened.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

pub const NVIDIA_MAJOR: u32 = 195;

#[repr(C)]
struct Instruction {
    operation: u8,
    /// The destination, with the source in the upper half.
    registers: u8,
    offset: i16,
    value: u32,
}

/// Register 1 points at the kind of device, its major and its minor. Register 0 is the answer.
fn program(hidden: &[u32]) -> Vec<Instruction> {
    const CHARACTER_DEVICE: u32 = 2;
    let instruction = |operation, registers, offset, value| Instruction { operation, registers, offset, value };
    let answer = |allowed| instruction(0xb7, 0, 0, allowed);
    let load_field = |index: i16| instruction(0x61, 0x12, 4 * index, 0);
    let skip_unless = |value, count| instruction(0x55, 2, count, value);
    let (keep_low_half, exit) = (instruction(0x57, 2, 0, 0xffff), instruction(0x95, 0, 0, 0));
    let tests = 2 * hidden.len() as i16;
    let mut program = vec![answer(1), load_field(0), keep_low_half, skip_unless(CHARACTER_DEVICE, tests + 3)];
    program.extend([load_field(1), skip_unless(NVIDIA_MAJOR, tests + 1), load_field(2)]);
    program.extend(hidden.iter().flat_map(|&minor| [skip_unless(minor, 1), answer(0)]));
    program.push(exit);
    program
}

/// # Safety
/// The attributes must be those of the command, and their pointers valid.
unsafe fn bpf<T>(command: i32, attributes: &T) -> io::Result<i32> {
    // SAFETY: the caller's promise.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, std::ptr::from_ref(attributes), size_of::<T>()) };
    Ok(nix::Error::result(result)? as i32)
}

pub fn load(hidden: &[u32]) -> io::Result<OwnedFd> {
    const PROG_LOAD: i32 = 5;
    const TYPE_CGROUP_DEVICE: u32 = 15;
    #[repr(C)]
    struct Attributes(u32, u32, u64, u64);
    let (program, licence) = (program(hidden), c"");
    let attributes =
        Attributes(TYPE_CGROUP_DEVICE, program.len() as u32, program.as_ptr() as u64, licence.as_ptr() as u64);
    // SAFETY: both pointers outlive the call, which gives a new descriptor.
    unsafe { bpf(PROG_LOAD, &attributes).map(|descriptor| OwnedFd::from_raw_fd(descriptor)) }
}

/// The filter lasts as long as the cgroup.
pub fn attach(cgroup: &str, hidden: &[u32]) -> io::Result<()> {
    const PROG_ATTACH: i32 = 8;
    const ATTACH_CGROUP_DEVICE: i32 = 6;
    /// A container in the job may add its own filter, and both then apply.
    const ALLOW_MULTI: i32 = 2;
    let (cgroup, program) = (File::open(cgroup)?, load(hidden)?);
    // SAFETY: there is no pointer.
    unsafe { bpf(PROG_ATTACH, &[cgroup.as_raw_fd(), program.as_raw_fd(), ATTACH_CGROUP_DEVICE, ALLOW_MULTI]) }.map(drop)
}
