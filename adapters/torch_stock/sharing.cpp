// Lends mapped pages to other processes, for which CUDA's IPC handles do not serve.
//
// A page travels as a file descriptor. The borrower asks a thread of the lender's for each in turn,
// so neither keeps any open, and neither needs the right to trace the other.
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/error.h>
#include <cuda.h>
#include <dlfcn.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <mutex>
#include <thread>

#include "stock.h"

// PyTorch does not link libcuda, but has loaded it. A name may be a macro for a later version's.
#define FERRULE_CU(function, ...) \
  reinterpret_cast<decltype(&(function))>(driver_function(C10_STRINGIZE(function)))(__VA_ARGS__)
#define FERRULE_CU_CHECK(function, ...) check_driver(FERRULE_CU(function, __VA_ARGS__), #function)

namespace ferrule::stock {
namespace {

// PyTorch's own allocator takes the first byte for the version of a later release, and says so.
constexpr std::array<char, 8> kMagic = {'f', 'e', 'p', 'a', 'g', 'e', 's', '1'};
constexpr timeval kPatience = {60, 0};

// Anyone on the machine can write to the socket, but only those who were sent a handle know this.
using Secret = std::array<uint64_t, 2>;

struct Lender {
  Secret secret;
  sockaddr_un name;
  socklen_t name_bytes;
};

struct Handle {
  std::array<char, 8> magic;
  Lender lender;
  CUdeviceptr first, end;
};

struct Request {
  Secret secret;
  CUdeviceptr address;
};

struct Reply {
  size_t size_bytes;  // Of the page at that address; 0 after a failure.
  std::array<char, 248> failure;
};

void *driver_function(const char *name) {
  static void *library = dlopen("libcuda.so.1", RTLD_NOW);
  void *function = library ? dlsym(library, name) : nullptr;
  TORCH_CHECK(function, "CUDA's driver lacks ", name);
  return function;
}

void check_driver(CUresult result, const char *function) {
  if (result == CUDA_SUCCESS) return;
  const char *text = nullptr;
  FERRULE_CU(cuGetErrorString, result, &text);
  TORCH_CHECK(false, "CUDA driver error in ", function, ": ", text ? text : "unknown");
}

void check_system(bool has_succeeded, const char *purpose) {
  TORCH_CHECK(has_succeeded, "cannot ", purpose, ": ", c10::utils::str_error(errno));
}

// Makes a device current, and its context too, which the driver's calls need and a queue's or our
// own thread lacks.
class InContext {
 public:
  explicit InContext(int index) : guard_(static_cast<DeviceIndex>(index)) {
    C10_CUDA_CHECK(cudaSetDevice(index));
  }

 private:
  c10::cuda::CUDAGuard guard_;
};

std::pair<CUdeviceptr, size_t> page_around(CUdeviceptr address) {
  std::pair<CUdeviceptr, size_t> page;
  FERRULE_CU_CHECK(cuMemGetAddressRange, &page.first, &page.second, address);
  return page;
}

// A datagram socket with a name that the system has chosen, and that is in no folder.
class Socket {
 public:
  Socket() : file(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)) {
    const sockaddr unnamed{AF_UNIX, {}};
    const bool is_open = file >= 0 && bind(file, &unnamed, sizeof unnamed.sa_family) == 0;
    if (!is_open && file >= 0) close(file);
    check_system(is_open, "open a socket to share a tensor through");
  }
  Socket(const Socket &) = delete;
  ~Socket() { close(file); }

  const int file;
};

// A reply, with room for a page's descriptor.
struct Envelope {
  Envelope() = default;
  Envelope(const Envelope &) = delete;

  Reply reply{};
  iovec body{&reply, sizeof reply};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{nullptr, 0, &body, 1, control.data(), control.size(), 0};
};

int export_page(CUdeviceptr address, size_t &out_size_bytes) {
  fe_device *owner;
  check(fe_memory_owner(address, &owner));
  const InContext context(fe_device_index(owner));
  const c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
  const size_t size_bytes = page_around(address).second;
  CUmemGenericAllocationHandle page;
  FERRULE_CU_CHECK(cuMemRetainAllocationHandle, &page, pointer_to(address));
  const auto release = c10::make_scope_exit([page] { FERRULE_CU(cuMemRelease, page); });
  int file;
  FERRULE_CU_CHECK(cuMemExportToShareableHandle, &file, page,
                   CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
  out_size_bytes = size_bytes;
  return file;
}

void answer(const Socket &socket, CUdeviceptr address, sockaddr_un &asker, socklen_t asker_bytes) {
  Envelope envelope;
  envelope.message.msg_name = &asker;
  envelope.message.msg_namelen = asker_bytes;
  int file = -1;
  try {
    file = export_page(address, envelope.reply.size_bytes);
    cmsghdr *header = CMSG_FIRSTHDR(&envelope.message);
    *header = {CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &file, sizeof file);
  } catch (const c10::Error &error) {
    envelope.message.msg_controllen = 0;
    error.msg().copy(envelope.reply.failure.data(), envelope.reply.failure.size() - 1);
  }
  sendmsg(socket.file, &envelope.message, MSG_DONTWAIT | MSG_NOSIGNAL);
  if (file >= 0) close(file);
}

void serve(const Socket &socket, Secret secret) {
  for (;;) {
    Request request;
    sockaddr_un asker;
    socklen_t asker_bytes = sizeof asker;
    const ssize_t count = recvfrom(socket.file, &request, sizeof request, 0,
                                   reinterpret_cast<sockaddr *>(&asker), &asker_bytes);
    if (count < 0 && errno != EINTR) return;
    if (count == sizeof request && request.secret == secret) {
      answer(socket, request.address, asker, asker_bytes);
    }
  }
}

Lender start_lending() {
  auto socket = std::make_unique<Socket>();
  Lender lender{{}, {}, sizeof lender.name};
  check_system(getrandom(&lender.secret, sizeof lender.secret, 0) == sizeof lender.secret &&
                   getsockname(socket->file, reinterpret_cast<sockaddr *>(&lender.name),
                               &lender.name_bytes) == 0,
               "name a socket to share a tensor through");
  std::thread([socket = std::move(socket), secret = lender.secret] {
    serve(*socket, secret);
  }).detach();
  return lender;
}

// The caller closes the descriptor.
int ask_for_page(const Socket &socket, const Request &request, size_t &out_size_bytes) {
  Envelope envelope;
  check_system(
      TEMP_FAILURE_RETRY(send(socket.file, &request, sizeof request, MSG_NOSIGNAL)) >= 0 &&
          TEMP_FAILURE_RETRY(recvmsg(socket.file, &envelope.message, MSG_CMSG_CLOEXEC)) >= 0,
      "get a tensor's memory from the process that sent it");
  envelope.reply.failure.back() = '\0';
  TORCH_CHECK(envelope.reply.size_bytes, "the process that sent a tensor cannot lend its memory: ",
              envelope.reply.failure.data());
  const cmsghdr *header = CMSG_FIRSTHDR(&envelope.message);
  TORCH_CHECK(header, "cannot take a tensor's memory: this process has too many open files");
  int file;
  memcpy(&file, CMSG_DATA(header), sizeof file);
  out_size_bytes = envelope.reply.size_bytes;
  return file;
}

// Another process's pages, side by side.
class Loan {
 public:
  explicit Loan(size_t size_bytes) : size_bytes_(size_bytes) {
    FERRULE_CU_CHECK(cuMemAddressReserve, &address, size_bytes, 0, 0, 0);
  }
  Loan(const Loan &) = delete;

  ~Loan() {
    // Unlike closing an IPC handle, unmapping waits for nothing. At exit these calls may fail.
    int previous = 0;
    cudaGetDevice(&previous);
    cudaSetDevice(index_);
    if (!page_sizes_.empty()) cudaDeviceSynchronize();
    size_t offset_bytes = 0;
    for (const size_t size_bytes : page_sizes_) {
      FERRULE_CU(cuMemUnmap, address + offset_bytes, size_bytes);
      offset_bytes += size_bytes;
    }
    FERRULE_CU(cuMemAddressFree, address, size_bytes_);
    std::ignore = c10::cuda::MaybeSetDevice(static_cast<DeviceIndex>(previous));
  }

  void map(const Handle &handle) {
    const Socket socket;
    const Lender &lender = handle.lender;
    check_system(
        setsockopt(socket.file, SOL_SOCKET, SO_RCVTIMEO, &kPatience, sizeof kPatience) == 0 &&
            connect(socket.file, reinterpret_cast<const sockaddr *>(&lender.name),
                    std::min<socklen_t>(lender.name_bytes, sizeof lender.name)) == 0,
        "reach the process that sent a tensor, which must still be running, in the same network "
        "namespace");
    for (size_t done = 0, size_bytes = 0; done < size_bytes_; done += size_bytes) {
      const int file = ask_for_page(socket, {lender.secret, handle.first + done}, size_bytes);
      const auto close_file = c10::make_scope_exit([file] { close(file); });
      CUmemGenericAllocationHandle page;
      FERRULE_CU_CHECK(cuMemImportFromShareableHandle, &page, pointer_to(file),
                       CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
      const auto release = c10::make_scope_exit([page] { FERRULE_CU(cuMemRelease, page); });
      FERRULE_CU_CHECK(cuMemMap, address + done, size_bytes, 0, page, 0);
      page_sizes_.push_back(size_bytes);
    }
    check_driver(open_to(index_), "cuMemSetAccess");
    // Enabling peer access later would not cover these pages. What is no peer refuses.
    for (DeviceIndex other = 0; other < c10::cuda::device_count(); other++) {
      if (other != index_) open_to(other);
    }
  }

  CUdeviceptr address = 0;

 private:
  CUresult open_to(DeviceIndex index) const {
    CUmemAccessDesc reader{};
    reader.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    reader.location.id = static_cast<unsigned char>(index);
    reader.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    return FERRULE_CU(cuMemSetAccess, address, size_bytes_, &reader, 1);
  }

  const DeviceIndex index_ = c10::cuda::current_device();
  const size_t size_bytes_;
  std::vector<size_t> page_sizes_;
};

}  // namespace

native::ShareableHandle lend_pages(void *pointer) {
  fe_device *owner;
  fe_addr block;
  size_t size_bytes;
  check(fe_memory_owner(address_of(pointer), &owner));
  check(fe_memory_find_block(owner, address_of(pointer), &block, &size_bytes));
  const InContext context(fe_device_index(owner));
  static const Lender lender = start_lending();
  Handle handle;
  memset(&handle, 0, sizeof handle);  // Its bytes name the pages, padding and all.
  handle.magic = kMagic;
  handle.lender.secret = lender.secret;
  handle.lender.name = lender.name;
  handle.lender.name_bytes = lender.name_bytes;
  handle.first = page_around(block).first;
  const auto [last, last_bytes] = page_around(block + size_bytes - 1);
  handle.end = last + last_bytes;
  return {static_cast<ptrdiff_t>(address_of(pointer) - handle.first),
          std::string(reinterpret_cast<const char *>(&handle), sizeof handle)};
}

std::shared_ptr<void> borrow_pages(const std::string &bytes) {
  if (bytes.size() != sizeof(Handle) || memcmp(bytes.data(), &kMagic, sizeof kMagic) != 0) {
    return nullptr;
  }
  // Small tensors share pages. The lender keeps those for as long as one of them is in use here.
  static std::mutex lock;
  static auto *loans = new std::map<std::string, std::weak_ptr<Loan>>;
  const std::lock_guard guard(lock);
  std::erase_if(*loans, [](const auto &entry) { return entry.second.expired(); });
  std::shared_ptr<Loan> loan = (*loans)[bytes].lock();
  if (!loan) {
    Handle handle;
    memcpy(&handle, bytes.data(), sizeof handle);
    const InContext context(c10::cuda::current_device());
    loan = std::make_shared<Loan>(handle.end - handle.first);
    loan->map(handle);
    (*loans)[bytes] = loan;
  }
  return {loan, pointer_to(loan->address)};
}

}  // namespace ferrule::stock
