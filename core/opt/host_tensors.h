// Between the tensors of files and those of the interpreter.

#ifndef KILN_CORE_OPT_HOST_TENSORS_H_
#define KILN_CORE_OPT_HOST_TENSORS_H_

#include "core/interp/tensor.h"
#include "kiln/host_tensor.h"

namespace kiln::core {

// `tensor` must pass io::CheckTensor.
Tensor FromHostTensor(const HostTensor& tensor);
HostTensor ToHostTensor(const Tensor& tensor);

}  // namespace kiln::core

#endif  // KILN_CORE_OPT_HOST_TENSORS_H_
