#pragma once

// The whole API, except rdmx/testing/.

#include <rdmx/cm/event_channel.hpp>
#include <rdmx/cm/name_lookup.hpp>
#include <rdmx/verbs/context.hpp>
