//! The few things that librdkafka can do and the `rdkafka` crate cannot. It is the project's only unsafe code.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::marker::PhantomData;
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant, UNIX_EPOCH};

use deltafan_core::{Headers, Offset, Partition};
use deltafan_engine::ports::{FetchPosition, Positions, Topic};
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::{RDKafkaAdminOp, RDKafkaRespErr};
use rdkafka::{ClientContext, TopicPartitionList, bindings as c};

use super::AccessToken;
use super::client::list_of;

const NO_ERROR: RDKafkaRespErr = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;

/// Keeps OpenSSL from freeing its state when the process exits. Clients close on threads of their own, which may
/// still be using it then, and would crash. It must come before anything else uses OpenSSL.
pub fn disable_openssl_atexit() {
    const OPENSSL_INIT_NO_ATEXIT: u64 = 0x0008_0000;
    unsafe extern "C" {
        fn OPENSSL_init_crypto(options: u64, settings: *const c_void) -> std::ffi::c_int;
    }
    // SAFETY: this is the function's signature in the OpenSSL that librdkafka links. It takes null for its settings,
    // and may be called repeatedly and from any thread. Should it fail, so does making the client.
    unsafe { OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, null()) };
}

/// Gives a client the token for its next logins. The crate can do so only from a poll, and without extensions.
pub fn set_token<C: ClientContext>(client: &Client<C>, token: &AccessToken) -> Result<(), String> {
    let text = |text: &str| CString::new(text).map_err(|_| "it holds a NUL character".to_owned());
    let (value, extensions) = (text(token.value.expose())?, token.extensions.iter());
    let extensions: Vec<_> =
        extensions.flat_map(|(name, value)| [text(name), text(value)]).collect::<Result<_, _>>()?;
    let mut pointers: Vec<_> = extensions.iter().map(|text| text.as_ptr()).collect();
    let millis = token.expires_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
    // librdkafka counts it in microseconds.
    let millis = i64::try_from(millis).unwrap_or(i64::MAX).min(i64::MAX / 1_000);
    let mut reason = [0u8; 256];
    // SAFETY: the client and the strings outlive the call, which copies them. It is given the true lengths of
    // `pointers` and of `reason`, and ends what it writes there with a NUL.
    let code = unsafe {
        c::rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            value.as_ptr(),
            millis,
            c"deltafan".as_ptr(),
            pointers.as_mut_ptr(),
            pointers.len(),
            reason.as_mut_ptr().cast(),
            reason.len(),
        )
    };
    let reason = CStr::from_bytes_until_nul(&reason).unwrap_or_default();
    if code == NO_ERROR { Ok(()) } else { Err(reason.to_string_lossy().into_owned()) }
}

/// Copies a message's headers. The crate's own accessor panics on a name that is not UTF-8.
pub fn headers(message: &BorrowedMessage<'_>) -> Headers {
    let (mut headers, mut native) = (Headers::default(), null_mut());
    // SAFETY: the borrow keeps the message alive, and with it the headers that it owns. librdkafka gives each name
    // as a C string, and each value as null or as `size` readable bytes.
    unsafe {
        if c::rd_kafka_message_headers(message.ptr(), &mut native) != NO_ERROR {
            return headers;
        }
        for index in 0.. {
            let (mut name, mut value, mut size) = (null(), null(), 0);
            if c::rd_kafka_header_get_all(native, index, &mut name, &mut value, &mut size) != NO_ERROR {
                break;
            }
            let value = (!value.is_null()).then(|| std::slice::from_raw_parts(value.cast(), size));
            headers.push(CStr::from_ptr(name).to_bytes(), value);
        }
    }
    headers
}

/// Whether a poll would find something.
pub fn has_events<C: ClientContext>(client: &Client<C>) -> bool {
    // SAFETY: the borrow keeps the client alive. For a consumer, this is the length of the queue that it polls.
    unsafe { c::rd_kafka_outq_len(client.native_ptr()) > 0 }
}

/// The leader epoch in which a message was written.
pub fn leader_epoch(message: &BorrowedMessage<'_>) -> Option<i32> {
    // SAFETY: the borrow keeps the message alive.
    Some(unsafe { c::rd_kafka_message_leader_epoch(message.ptr()) }).filter(|epoch| *epoch >= 0)
}

/// A list of offsets with their leader epochs.
pub fn list_at(positions: &Positions) -> KafkaResult<TopicPartitionList> {
    let list = list_of(positions.iter().map(|(partition, at)| (partition, rdkafka::Offset::Offset(at.offset.0))))?;
    for (index, at) in positions.values().enumerate() {
        // SAFETY: the list is alive and ours alone, and has an element for each position.
        unsafe {
            c::rd_kafka_topic_partition_set_leader_epoch((*list.ptr()).elems.add(index), at.leader_epoch.unwrap_or(-1))
        }
    }
    Ok(list)
}

/// The list's partitions that have a real offset.
pub fn positions_of(list: &TopicPartitionList) -> impl Iterator<Item = (Partition, FetchPosition)> {
    list.elements().into_iter().enumerate().filter_map(|(index, element)| {
        let rdkafka::Offset::Offset(offset) = element.offset() else { return None };
        // SAFETY: the list is borrowed, and has an element at this index.
        let epoch = unsafe { c::rd_kafka_topic_partition_get_leader_epoch((*list.ptr()).elems.add(index)) };
        let position = FetchPosition { offset: Offset(offset), leader_epoch: (epoch >= 0).then_some(epoch) };
        Some((Partition::new(element.topic(), element.partition()), position))
    })
}

/// What a [`RawFetcher`] has met next.
pub enum Fetch {
    Record(Offset),
    Marker(Offset),
    /// There is nothing more. It holds the partition's end.
    End(Offset),
    /// The log has no such position, for the reason given.
    OutOfRange(String),
}

/// Goes through one partition of a [probe](super::Settings::probe), one offset at a time.
///
/// A poll passes over transaction markers in silence. librdkafka's simple consumer can be made to serve one entry of
/// its queue a call, and a call that brings no message but moves the position has then passed a marker.
pub struct RawFetcher<'a> {
    client: *mut c::rd_kafka_t,
    topic: Owned<c::rd_kafka_topic_t>,
    number: i32,
    /// Of this one partition, to ask for its position with.
    list: TopicPartitionList,
    next: Offset,
    _client: PhantomData<&'a ()>,
}

impl<'a> RawFetcher<'a> {
    pub fn start<C: ClientContext>(client: &'a Client<C>, partition: &Partition, from: Offset) -> KafkaResult<Self> {
        let (name, number) = (CString::new(&*partition.topic)?, partition.number);
        let (client, list) = (client.native_ptr(), list_of([(partition, rdkafka::Offset::Invalid)])?);
        // SAFETY: the client outlives the fetcher, and the name the call. The topic is checked not to be null, and is
        // freed once, after `drop` has stopped the partition.
        unsafe {
            let topic = c::rd_kafka_topic_new(client, name.as_ptr(), null_mut());
            let topic = Owned::new(topic, c::rd_kafka_topic_destroy).map_err(KafkaError::MessageConsumption)?;
            if c::rd_kafka_consume_start(topic.0, number, from.0) != 0 {
                return Err(KafkaError::MessageConsumption(c::rd_kafka_last_error().into()));
            }
            Ok(Self { client, topic, number, list, next: from, _client: PhantomData })
        }
    }

    pub fn next(&mut self, timeout: Duration) -> KafkaResult<Fetch> {
        let deadline = Instant::now() + timeout;
        let fetch = loop {
            if let Some(fetch) = self.serve_one() {
                break fetch?;
            }
            if Instant::now() >= deadline {
                return Err(KafkaError::MessageConsumption(RDKafkaErrorCode::OperationTimedOut));
            }
        };
        if let Fetch::Record(offset) | Fetch::Marker(offset) = fetch {
            self.next = offset.next();
        }
        Ok(fetch)
    }

    fn serve_one(&mut self) -> Option<KafkaResult<Fetch>> {
        let mut served: Option<KafkaResult<Fetch>> = None;
        // SAFETY: the topic and the client are alive, and the list is ours alone. The callback runs within the call,
        // and is given the type that it expects.
        unsafe {
            c::rd_kafka_consume_callback(self.topic.0, self.number, 100, Some(copy_fetch), (&raw mut served).cast());
            if served.is_some() {
                return served;
            }
            c::rd_kafka_position(self.client, self.list.ptr());
        }
        let (_, position) = positions_of(&self.list).next()?;
        (position.offset > self.next).then(|| Ok(Fetch::Marker(Offset(position.offset.0 - 1))))
    }
}

impl Drop for RawFetcher<'_> {
    fn drop(&mut self) {
        // SAFETY: the topic is alive, and this partition of it was started.
        unsafe { c::rd_kafka_consume_stop(self.topic.0, self.number) };
    }
}

/// # Safety
///
/// The message must be alive, and `served` must point to an `Option<KafkaResult<Fetch>>` that nothing else uses.
unsafe extern "C" fn copy_fetch(message: *mut c::rd_kafka_message_t, served: *mut c_void) {
    // SAFETY: promised by the caller. A message with an error has a text, as a C string.
    unsafe {
        let offset = Offset((*message).offset);
        *served.cast::<Option<KafkaResult<Fetch>>>() = Some(match (*message).err.into() {
            RDKafkaErrorCode::NoError => Ok(Fetch::Record(offset)),
            RDKafkaErrorCode::PartitionEOF => Ok(Fetch::End(offset)),
            RDKafkaErrorCode::AutoOffsetReset => Ok(Fetch::OutOfRange(
                CStr::from_ptr(c::rd_kafka_message_errstr(message)).to_string_lossy().into_owned(),
            )),
            code => Err(KafkaError::MessageConsumption(code)),
        });
    }
}

/// A topic's name, and what the cluster says of it.
pub type Description = (String, Result<Topic, RDKafkaErrorCode>);

/// Describes topics with their ids, which the crate's metadata leaves out.
pub fn describe_topics<C: ClientContext>(
    client: &Client<C>,
    names: &[String],
    timeout: Duration,
) -> Result<Vec<Description>, RDKafkaErrorCode> {
    let names: Vec<_> = names.iter().filter_map(|name| CString::new(name.as_str()).ok()).collect();
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    let millis = i32::try_from(timeout.as_millis()).unwrap_or(i32::MAX);
    let client = client.native_ptr();
    // SAFETY: the client and the names outlive the block. Each object is made by librdkafka, checked by `Owned` not
    // to be null, and freed once by its own destructor. The descriptions belong to the event and are copied before
    // that is freed. A queue may be freed while a request is still out.
    unsafe {
        let queue = Owned::new(c::rd_kafka_queue_new(client), c::rd_kafka_queue_destroy)?;
        let topics = c::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let topics = Owned::new(topics, c::rd_kafka_TopicCollection_destroy)?;
        let options = c::rd_kafka_AdminOptions_new(client, RDKafkaAdminOp::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
        let options = Owned::new(options, c::rd_kafka_AdminOptions_destroy)?;
        c::rd_kafka_AdminOptions_set_request_timeout(options.0, millis, null_mut(), 0);
        c::rd_kafka_DescribeTopics(client, topics.0, options.0, queue.0);

        let event = Owned::new(c::rd_kafka_queue_poll(queue.0, millis.saturating_mul(2)), c::rd_kafka_event_destroy)?;
        let (error, result) = (c::rd_kafka_event_error(event.0), c::rd_kafka_event_DescribeTopics_result(event.0));
        if error != NO_ERROR || result.is_null() {
            return Err(error.into());
        }
        let mut count = 0;
        let descriptions = c::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        Ok((0..count).map(|index| copy_description(*descriptions.add(index))).collect())
    }
}

/// # Safety
///
/// The description must belong to an event that is still alive.
unsafe fn copy_description(description: *const c::rd_kafka_TopicDescription_t) -> Description {
    // SAFETY: the accessors return data that the description owns, and the two that may be null are checked.
    unsafe {
        let name = CStr::from_ptr(c::rd_kafka_TopicDescription_name(description)).to_string_lossy().into_owned();
        let error = c::rd_kafka_TopicDescription_error(description);
        if !error.is_null() && c::rd_kafka_error_code(error) != NO_ERROR {
            return (name, Err(c::rd_kafka_error_code(error).into()));
        }
        let mut partitions = 0;
        c::rd_kafka_TopicDescription_partitions(description, &mut partitions);
        let id = c::rd_kafka_TopicDescription_topic_id(description);
        let halves = (!id.is_null())
            .then(|| (c::rd_kafka_Uuid_most_significant_bits(id), c::rd_kafka_Uuid_least_significant_bits(id)));
        let id = halves.filter(|halves| *halves != (0, 0)).map(|(high, low)| format!("{high:016x}{low:016x}"));
        (name, Ok(Topic { id, partitions }))
    }
}

/// A pointer that is not null, and its destructor.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    /// # Safety
    ///
    /// The pointer must be null, or be one that `destroy` may free and that nothing else frees.
    unsafe fn new(pointer: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Result<Self, RDKafkaErrorCode> {
        // Only a poll that timed out gives null.
        if pointer.is_null() { Err(RDKafkaErrorCode::OperationTimedOut) } else { Ok(Self(pointer, destroy)) }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: promised by the caller of `new`.
        unsafe { (self.1)(self.0) }
    }
}
