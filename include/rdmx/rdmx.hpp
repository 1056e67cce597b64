#pragma once

// The whole API, except rdmx/mad/ and rdmx/testing/.

#include <rdmx/cm/event_channel.hpp>
#include <rdmx/cm/name_lookup.hpp>
#include <rdmx/cm/service.hpp>
#include <rdmx/discovery/device_watch.hpp>
#include <rdmx/discovery/devices.hpp>
#include <rdmx/discovery/resources.hpp>
#include <rdmx/verbs/context.hpp>
