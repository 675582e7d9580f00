// All that a family's file needs.
#pragma once

#include "model/architecture.h"
#include "model/blocks/attention.h"
#include "model/blocks/mlp.h"
