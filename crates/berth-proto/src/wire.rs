//! How each kind of value crosses the wire.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::sync::Arc;

use berth_model::{
    BlobId, GpuSet, JobId, Mebibytes, NodeName, Refusal, RefusalKind, Span, StepId, Timestamp, Uid, invalid,
};
use tonic::{Code, Status};

use crate::pb;

/// A value of the model that travels as `P`.
pub trait Wire<P>: Sized {
    fn pack(&self) -> P;
    fn unpack(packed: P) -> Result<Self, Refusal>;
}

/// A value that has a message to itself.
pub trait Message: Wire<Self::Packed> {
    type Packed: prost::Message + Default;

    fn to_bytes(&self) -> Vec<u8> {
        prost::Message::encode_to_vec(&self.pack())
    }

    fn from_bytes(bytes: &[u8]) -> Result<Self, Refusal> {
        Self::unpack(prost::Message::decode(bytes).map_err(|error| invalid!("{error}"))?)
    }
}

pub fn malformed(what: &str) -> Refusal {
    invalid!("a message has a malformed {what}: the two ends may be different versions of berth")
}

const CODES: [(RefusalKind, Code); 5] = [
    (RefusalKind::Invalid, Code::InvalidArgument),
    (RefusalKind::UnknownJob, Code::NotFound),
    (RefusalKind::Ended, Code::FailedPrecondition),
    (RefusalKind::Denied, Code::PermissionDenied),
    (RefusalKind::Busy, Code::Aborted),
];

pub fn to_status(refusal: Refusal) -> Status {
    Status::new(
        CODES.iter().find(|pair| pair.0 == refusal.kind).map_or(Code::Unavailable, |pair| pair.1),
        refusal.message,
    )
}

pub fn from_status(status: Status) -> Refusal {
    match CODES.iter().find(|pair| pair.1 == status.code()) {
        Some(&(kind, _)) => Refusal { kind, message: status.message().into() },
        None => crate::socket::unreachable(format!(
            "it did not answer ({})",
            std::error::Error::source(&status).map_or(status.message().into(), crate::socket::root_cause)
        )),
    }
}

macro_rules! plain {
    ($($model:ty as $packed:ty: $pack:expr, $unpack:expr;)*) => {$(
        impl Wire<$packed> for $model {
            #[inline]
            fn pack(&self) -> $packed {
                let pack: fn(&Self) -> $packed = $pack;
                pack(self)
            }

            #[inline]
            fn unpack(packed: $packed) -> Result<Self, Refusal> {
                let unpack: fn($packed) -> Option<Self> = $unpack;
                unpack(packed).ok_or_else(|| malformed(stringify!($model)))
            }
        }
    )*};
}

plain! {
    bool as bool: Clone::clone, Some;
    u32 as u32: Clone::clone, Some;
    u64 as u64: Clone::clone, Some;
    i32 as i32: Clone::clone, Some;
    f32 as f32: Clone::clone, Some;
    String as String: Clone::clone, Some;
    Vec<u8> as Vec<u8>: Clone::clone, Some;
    JobId as u32: |id| id.0, |id| Some(JobId(id));
    StepId as u32: |id| id.0, |id| Some(StepId(id));
    Uid as u32: |id| id.0, |id| Some(Uid(id));
    Timestamp as i64: |time| time.0, |time| Some(Timestamp(time));
    Span as i64: |span| span.0, |span| Some(Span(span));
    Mebibytes as u64: |size| size.0, |size| Some(Mebibytes(size));
    GpuSet as u64: |set| set.0, |set| Some(GpuSet(set));
    NodeName as String: |name| name.to_string(), |name| Some(name.into());
    BlobId as Vec<u8>: |id| id.0.to_vec(), |bytes| bytes.try_into().ok().map(BlobId);
    OsString as Vec<u8>: |text| text.as_bytes().to_vec(), |bytes| Some(OsString::from_vec(bytes));
    PathBuf as Vec<u8>: |path| path.as_os_str().as_bytes().to_vec(), |bytes| Some(OsString::from_vec(bytes).into());
    Vec<String> as pb::Texts: |items| pb::Texts { items: items.clone() }, |texts| Some(texts.items);
}

impl<P, T: Wire<P>> Wire<Option<P>> for Option<T> {
    fn pack(&self) -> Option<P> {
        self.as_ref().map(T::pack)
    }

    fn unpack(packed: Option<P>) -> Result<Self, Refusal> {
        packed.map(T::unpack).transpose()
    }
}

impl<P, T: Wire<P>> Wire<Vec<P>> for Vec<T> {
    fn pack(&self) -> Vec<P> {
        self.iter().map(T::pack).collect()
    }

    fn unpack(packed: Vec<P>) -> Result<Self, Refusal> {
        packed.into_iter().map(T::unpack).collect()
    }
}

macro_rules! pointers {
    ($($pointer:ident)*) => {$(
        impl<P, T: Wire<P>> Wire<P> for $pointer<T> {
            fn pack(&self) -> P {
                T::pack(self)
            }

            fn unpack(packed: P) -> Result<Self, Refusal> {
                T::unpack(packed).map($pointer::new)
            }
        }
    )*};
}

pointers!(Arc Box);
