// The rewrites of `canonicalize` that have no other user. Each returns whether anything changed,
// and keeps all facts true. No body may be a digraph.

#ifndef KILN_CORE_PASSES_REWRITES_REWRITES_H_
#define KILN_CORE_PASSES_REWRITES_REWRITES_H_

#include "core/ir/fusion.h"
#include "core/passes/rewrites/forwarding_guard.h"

namespace kiln::core {

// Keeps only the path that a known condition takes, and opens each `region`. SpliceBlocks must
// follow.
//
//   cond_br %true, ^a, ^b                         ->    br ^a
//   %r = if(false) { yield %a } else { yield %b }   ->    %b
//   %r = for(4, 4, 1, %x) ...                     ->    %x
bool FoldDecidedBranches(Fusion& fusion, const ForwardingGuard& guard);

// Replaces an argument, a carried value or a result to which every edge gives the same value, or
// else itself. SSI ones stay: each records which path was taken. Every block must be reachable.
//
//   br ^join(%k) ... br ^join(%k)    ^join(%a): neg(%a)    ->    neg(%k)
//   %r = for(0, %n, 1, %k) (%i, %a) { ... yield %a }       ->    %k, for both %a and %r
bool ForwardInvariants(Fusion& fusion, const ForwardingGuard& guard);

// Replaces one that is given the same as an earlier one on every edge. SSI ones stay apart.
//
//   for(0, %n, 1, %x, %x) (%i, %a, %b) { ... yield %y, %y }    ->    %a, for %b
bool MergeTwins(Fusion& fusion, const ForwardingGuard& guard);

// Keeps one of several blocks, or of an `if`'s two arms, that do the same, unless a live SSI value
// tells them apart. SpliceBlocks must follow.
//
//   cond_br %c, ^a, ^b    ^a: return %x    ^b: return %x    ->    cond_br %c, ^a, ^a
bool MergeIdenticalBlocks(Fusion& fusion);

// Runs both sides of a branch where they are short and cannot fail, unless that would lose a live
// SSI value. SpliceBlocks must follow.
//
//   %r = if(%c) { %a = neg(%x)  yield %a } else { yield %x }    ->    %a = neg(%x)
//                                                                     %r = select(%c, %a, %x)
bool TurnBranchesIntoSelects(Fusion& fusion, const ForwardingGuard& guard);

}  // namespace kiln::core

#endif  // KILN_CORE_PASSES_REWRITES_REWRITES_H_
