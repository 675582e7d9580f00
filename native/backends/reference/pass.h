// What each op computes, said as plainly as can be.
#pragma once

#include <vector>

#include "backends/host_pages.h"
#include "backends/host_values.h"

namespace llama::reference {

// One replay.
struct Pass {
    const Graph& graph;
    const HostValues& values;
    const HostPages& pages;
    const MicroBatch& batch;

    ValueRows rows(Value value) const { return values.rows(value); }
    // 0 for an absent value.
    double at(Value value, int row, size_t column) const { return value ? rows(value)[row][column] : 0; }
};

double activate(Activation activation, double x);
void softmax(std::vector<double>& values);

void run(const op::Input& op, const Pass& pass);
void run(const op::Lookup& op, const Pass& pass);
void run(const op::Norm& op, const Pass& pass);
void run(const op::Elementwise& op, const Pass& pass);
void run(const op::Arrange& op, const Pass& pass);

void run(const op::MatMul& op, const Pass& pass);
void run(const op::Route& op, const Pass& pass);
void run(const op::MixExperts& op, const Pass& pass);

void run(const op::RopeAngles& op, const Pass& pass);
void run(const op::RopeStore& op, const Pass& pass);
void run(const op::Attention& op, const Pass& pass);

void run(const op::Convolve& op, const Pass& pass);
void run(const op::DeltaRule& op, const Pass& pass);
void run(const op::SelectiveScan& op, const Pass& pass);
void run(const op::Wkv6& op, const Pass& pass);
void run(const op::Wkv7& op, const Pass& pass);

void run(const op::NgramLookup& op, const Pass& pass);
void run(const op::Affinity& op, const Pass& pass);
void run(const op::ChooseBlocks& op, const Pass& pass);

} // namespace llama::reference
