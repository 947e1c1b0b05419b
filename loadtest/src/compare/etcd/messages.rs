//! The few fields of etcd's `rpc.proto` that the workloads use.

use bytes::Bytes;
use prost::Message;

/// A `PutRequest`, or with no value a linearizable `RangeRequest` for one key.
#[derive(Message)]
pub struct KeyValue {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
}

#[derive(Message)]
pub struct RequestOp {
    #[prost(message, optional, tag = "1")]
    pub range: Option<KeyValue>,
    #[prost(message, optional, tag = "2")]
    pub put: Option<KeyValue>,
}

#[derive(Message)]
pub struct Compare {
    #[prost(int32, tag = "1")]
    result: i32,
    #[prost(bytes = "bytes", tag = "3")]
    key: Bytes,
    #[prost(int64, optional, tag = "4")]
    version: Option<i64>,
}

impl Compare {
    pub fn exists(key: Bytes) -> Self {
        const GREATER: i32 = 1;
        Self { result: GREATER, key, version: Some(0) }
    }
}

#[derive(Message)]
pub struct TxnRequest {
    #[prost(message, repeated, tag = "1")]
    pub compare: Vec<Compare>,
    #[prost(message, repeated, tag = "2")]
    pub success: Vec<RequestOp>,
}

#[derive(Message)]
pub struct TxnResponse {
    #[prost(bool, tag = "2")]
    pub succeeded: bool,
}

#[derive(Message)]
pub struct ResponseHeader {
    #[prost(uint64, tag = "2")]
    pub member_id: u64,
}

#[derive(Message)]
pub struct StatusResponse {
    #[prost(message, optional, tag = "1")]
    pub header: Option<ResponseHeader>,
    #[prost(uint64, tag = "4")]
    pub leader: u64,
}
