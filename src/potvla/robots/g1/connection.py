"""One DDS domain on one network interface. It has no writer until something is published."""

import socket
from functools import cache
from typing import Any
from xml.sax.saxutils import quoteattr

from potvla.errors import PotvlaError
from potvla.files import describe_unknown
from potvla.robots.g1.config import G1Config
from potvla.robots.g1.messages import REQUESTS, RESPONSES, TYPES

# isort: split
# potvla.robots.g1.messages has patched cyclonedds by now.
from cyclonedds.builtin import BuiltinDataReader, BuiltinTopicDcpsSubscription
from cyclonedds.core import DDSException, DDSStatus
from cyclonedds.domain import Domain, DomainParticipant
from cyclonedds.pub import DataWriter
from cyclonedds.qos import Policy, Qos
from cyclonedds.sub import DataReader
from cyclonedds.topic import Topic

_QUEUE_LENGTH = 256
_LOOPBACK_DISCOVERY = (
    '<Discovery><ParticipantIndex>auto</ParticipantIndex><Peers><Peer address="127.0.0.1"/></Peers></Discovery>'
)


def is_loopback(interface: str | None) -> bool:
    return interface in ("lo", "lo0")


class DdsConnection:
    def __init__(self, interface: str, domain: int) -> None:
        self._participant = _create_participant(interface, domain)
        self._readers: dict[str, Any] = {}
        self._writers: dict[str, Any] = {}
        self._subscription_reader = BuiltinDataReader(self._participant, BuiltinTopicDcpsSubscription)

    def subscribe_topic(self, topic: str, queue: bool = False) -> None:
        """Subscribe to ``topic``, keeping the latest message or, with ``queue``, all of them."""
        depth = _QUEUE_LENGTH if queue or topic in (REQUESTS, RESPONSES) else 1
        self._readers[topic] = DataReader(
            self._participant, self._create_topic(topic), Qos(Policy.History.KeepLast(depth))
        )

    def take_messages(self, topic: str) -> list[Any]:
        """Return the messages since the last call, oldest first."""
        return [message for message in self._readers[topic].take(_QUEUE_LENGTH) if message.sample_info.valid_data]

    def create_publisher(self, topic: str) -> None:
        self._writers[topic] = DataWriter(self._participant, self._create_topic(topic))

    def has_subscriber(self, topic: str) -> bool:
        """Return whether a reader has matched the writer of ``topic``. The status bit is never cleared."""
        return bool(self._writers[topic].get_status_changes() & DDSStatus.PublicationMatched)

    def publish_message(self, topic: str, message: Any) -> None:
        self._writers[topic].write(message)

    def get_subscribed_topics(self) -> set[str]:
        """Return the topics that other participants subscribe to."""
        subscriptions = [entry for entry in self._subscription_reader.read(4096) if entry.sample_info.valid_data]
        return {entry.topic_name for entry in subscriptions if entry.participant_key != self._participant.guid}

    def _create_topic(self, name: str) -> Any:
        return Topic(self._participant, name, TYPES[name])


def require_interface(config: G1Config) -> str:
    if not config.interface:
        raise PotvlaError(
            "--interface is required: name the network interface that the robot is on, or lo for the twin"
        )
    return config.interface


def open_connection(config: G1Config) -> DdsConnection:
    return DdsConnection(require_interface(config), config.domain)


def _create_participant(interface: str, domain: int) -> Any:
    if interface not in (names := [name for _, name in socket.if_nameindex()]):
        raise PotvlaError(f"--interface: {describe_unknown('interface', interface, names)}")
    if not 0 <= domain <= 230:
        raise PotvlaError(f"--domain: expected 0 to 230, got {domain}")
    try:
        _create_domain(interface, domain)
        return DomainParticipant(domain)
    except DDSException as error:
        raise PotvlaError(f"--interface {interface}: DDS cannot use it; is it up, with an address? ({error})") from None


@cache
def _create_domain(interface: str, domain: int) -> Any:
    """Create the domain. On loopback, multicast is disabled, so no packet leaves the machine."""
    multicast, peers = ("false", _LOOPBACK_DISCOVERY) if is_loopback(interface) else ("default", "")
    interfaces = f"<Interfaces><NetworkInterface name={quoteattr(interface)}/></Interfaces>"
    general = f"<General>{interfaces}<AllowMulticast>{multicast}</AllowMulticast></General>"
    tracing = "<Tracing><Verbosity>severe</Verbosity><OutputFile>stderr</OutputFile></Tracing>"
    return Domain(domain, f"<CycloneDDS><Domain>{general}{peers}{tracing}</Domain></CycloneDDS>")
