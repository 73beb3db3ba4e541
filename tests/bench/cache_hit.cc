// Times a memory-cache hit beside a bare gRPC call with the same sizes. docs/benchmarks.md gives
// the method.
//
//   kiln-bench-hit FILE.kir...

#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/support/status_macros.h"
#include "grpcpp/generic/async_generic_service.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "tests/bench/measure.h"
#include "tests/e2e/process.h"
#include "tests/e2e/raw_channel.h"

namespace kiln::bench {
namespace {

constexpr char kBareServerFlag[] = "--bare-server";
constexpr int kWarmUpCalls = 200;
constexpr int kTimedCalls = 2000;
constexpr double kMostRatio = 2;

// The least that a gRPC server can do: one thread, which reads each request and sends fixed bytes.
int RunBareServer(const std::string& listen, size_t reply_size) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  grpc::AsyncGenericService service;
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort(listen, grpc::InsecureServerCredentials(), &port);
  builder.RegisterAsyncGenericService(&service);
  const auto queue = builder.AddCompletionQueue();
  const auto server = builder.BuildAndStart();
  if (server == nullptr) return EXIT_FAILURE;
  const bool is_unix = absl::StartsWith(listen, "unix:");
  std::cout << "listening on " << (is_unix ? listen : absl::StrCat("127.0.0.1:", port)) << "\n"
            << std::flush;

  const grpc::Slice bytes(std::string(reply_size, 'x'));
  const grpc::ByteBuffer reply(&bytes, 1);
  const auto await = [&] {
    void* tag = nullptr;
    bool ok = false;
    return queue->Next(&tag, &ok) && ok;
  };
  while (true) {
    grpc::GenericServerContext context;
    grpc::GenericServerAsyncReaderWriter stream(&context);
    grpc::ByteBuffer request;
    service.RequestCall(&context, &stream, queue.get(), queue.get(), &stream);
    if (!await()) return EXIT_FAILURE;
    stream.Read(&request, &stream);
    await();
    stream.WriteAndFinish(reply, {}, grpc::Status::OK, &stream);
    await();
  }
}

double Median(std::vector<double> samples) {
  const auto middle = samples.begin() + samples.size() / 2;
  std::ranges::nth_element(samples, middle);
  return *middle;
}

// Prints one row, and returns its ratio. `sockets` is a folder for Unix sockets, or empty for TCP.
absl::StatusOr<double> CompareHit(const v1::CompileRequest& request, const std::string& sockets) {
  const auto address = [&](const char* name) {
    return sockets.empty() ? "127.0.0.1:0" : absl::StrCat("unix:", sockets, "/", name);
  };
  const e2e::Daemon daemon({"--listen", address("kilnd")});
  KILN_RETURN_IF_ERROR(TimeCompile(daemon.client(), request, v1::ORIGIN_COMPILED).status());
  const auto hit = [&] { return TimeCompile(daemon.client(), request, v1::ORIGIN_MEMORY_CACHE); };
  KILN_ASSIGN_OR_RETURN(const TimedCompile first, hit());
  const size_t reply_size = first.response.ByteSizeLong();
  const std::string request_bytes = request.SerializeAsString();

  e2e::Process bare_server(
      {"/proc/self/exe", kBareServerFlag, address("bare"), absl::StrCat(reply_size)});
  e2e::RawChannel bare(bare_server.AwaitAddress());

  std::vector<double> hit_micros;
  std::vector<double> bare_micros;
  for (int i = -kWarmUpCalls; i < kTimedCalls; ++i) {
    KILN_ASSIGN_OR_RETURN(const TimedCompile timed, hit());
    const Stopwatch stopwatch;
    KILN_ASSIGN_OR_RETURN(const std::string reply, bare.Call("/bare.Bare/Call", request_bytes));
    const double micros = stopwatch.Micros();
    if (reply.size() != reply_size) return absl::InternalError("the bare reply has another size");
    if (i < 0) continue;
    hit_micros.push_back(timed.micros);
    bare_micros.push_back(micros);
  }

  const double ratio = Median(hit_micros) / Median(bare_micros);
  absl::PrintF("| %9s | %13d | %11d | %6.0f | %7.0f | %5.2f |\n", sockets.empty() ? "TCP" : "Unix",
               request_bytes.size(), reply_size, Median(hit_micros), Median(bare_micros), ratio);
  return ratio;
}

absl::Status CompareHits(const std::vector<std::string>& paths) {
  v1::CompileRequest small;
  small.mutable_program()->set_text(e2e::Contents(paths.front()));
  small.add_targets("sm_90");
  v1::CompileRequest large;
  for (const std::string& path : paths) {
    large.mutable_program()->mutable_text()->append(e2e::Contents(path));
  }
  for (const char* target : {"sm_75", "sm_80", "sm_90"}) large.add_targets(target);

  std::string folder = "/tmp/kiln-bench-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return absl::ErrnoToStatus(errno, "mkdtemp");
  const absl::Cleanup remove_folder = [&] { std::filesystem::remove_all(folder); };

  absl::PrintF("Memory-cache hits beside bare gRPC calls; medians of %d.\n\n", kTimedCalls);
  absl::PrintF("| Transport | Request bytes | Reply bytes | Hit us | Bare us | Ratio |\n");
  absl::PrintF("| --------- | ------------- | ----------- | ------ | ------- | ----- |\n");
  double worst = 0;
  for (const std::string& sockets : {std::string(), folder}) {
    for (const v1::CompileRequest& request : {small, large}) {
      KILN_ASSIGN_OR_RETURN(const double ratio, CompareHit(request, sockets));
      worst = std::max(worst, ratio);
    }
  }
  absl::PrintF("\nWorst ratio: %.2f (target <= %.1f: %s)\n", worst, kMostRatio,
               worst <= kMostRatio ? "met" : "MISSED");
  return absl::OkStatus();
}

}  // namespace
}  // namespace kiln::bench

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (size_t size = 0; arguments.size() == 3 && arguments[0] == kiln::bench::kBareServerFlag &&
                       absl::SimpleAtoi(arguments[2], &size)) {
    return kiln::bench::RunBareServer(arguments[1], size);
  }
  const absl::Status status = arguments.empty()
                                  ? absl::InvalidArgumentError("usage: kiln-bench-hit FILE.kir...")
                                  : kiln::bench::CompareHits(arguments);
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}
