#pragma once

// The whole API, except rdmx/mad/, rdmx/testing/ and rdmx/net/asio.hpp.

#include <rdmx/cm/event_channel.hpp>
#include <rdmx/cm/name_lookup.hpp>
#include <rdmx/cm/service.hpp>
#include <rdmx/discovery/device_watch.hpp>
#include <rdmx/discovery/devices.hpp>
#include <rdmx/discovery/resources.hpp>
#include <rdmx/net/datagram.hpp>
#include <rdmx/net/listener.hpp>
#include <rdmx/net/promise.hpp>
#include <rdmx/net/semaphore.hpp>
#include <rdmx/net/stream.hpp>
#include <rdmx/net/task_group.hpp>
#include <rdmx/verbs/context.hpp>
