#include "capi/boundary.h"
