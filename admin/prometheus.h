/* prometheus.h: the statistics in Prometheus's text format. From any thread. */
#pragma once

#include "base/buf.h"

#define PROMETHEUS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

void prometheus_render(struct buf *out);
