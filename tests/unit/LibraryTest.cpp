// The interface of abi.h, as a C program would use it.
#include "driver/Library.h"
#include "driver/Build.h"

#include <gtest/gtest.h>

#include <thread>

namespace kina {
namespace {

constexpr llvm::StringLiteral kProgram = R"(
func.func @main(%w: tensor<2xf32> {kina.constant}, %x: tensor<?xf32>) -> tensor<?xf32> {
  %zero = arith.constant 0 : index
  %limit = arith.constant 1000000 : index
  %size = tensor.dim %x, %zero : tensor<?xf32>
  %fits = arith.cmpi ule, %size, %limit : index
  kina.assert %fits, "{0} is over {1}" (%size, %limit)
  %squares = stablehlo.multiply %w, %w : tensor<2xf32>
  %joined = tensor.concat dim(0) %squares, %x : (tensor<2xf32>, tensor<?xf32>) -> tensor<?xf32>
  return %joined : tensor<?xf32>
})";

const kina_library &interface() {
  static std::shared_ptr<Library> library = cantFail(Library::fromBytes(
      cantFail(buildProgram({kProgram, "join.mlir"}, {}, {}, CacheUse::Bypass)).library));
  return library->interface();
}

struct Caller {
  Caller() { EXPECT_EQ(interface().create(nullptr, &context), KINA_OK); }
  ~Caller() { interface().destroy(context); }

  kina_status call(std::vector<float> x) {
    int64_t size = int64_t(x.size()), resultSize = -1;
    kina_tensor arguments[] = {{weights, nullptr}, {x.data(), &size}}, out{nullptr, &resultSize};
    kina_status status = interface().call(context, 0, arguments, &out);
    if (auto *data = static_cast<float *>(out.data); status == KINA_OK)
      result.assign(data, data + resultSize);
    return status;
  }
  std::string error() const { return interface().error_message(context); }

  kina_context *context = nullptr;
  float weights[2] = {2, 3};
  std::vector<float> result;
};

TEST(Library, DescribesItsEntries) {
  ASSERT_EQ(interface().entry_count, 1);
  const kina_entry &entry = interface().entries[0];
  EXPECT_STREQ(entry.name, "main");
  ASSERT_EQ(entry.argument_count, 2);
  EXPECT_TRUE(entry.arguments[0].flags & KINA_PARAMETER_CONSTANT);
  EXPECT_EQ(entry.arguments[1].sizes[0], KINA_DYNAMIC);
  EXPECT_EQ(entry.results[0].element_type, KINA_F32);
}

TEST(Library, BindsConstantsAtTheFirstCallAndOnRequest) {
  Caller caller;
  ASSERT_EQ(caller.call({7}), KINA_OK);
  EXPECT_EQ(caller.result, std::vector<float>({4, 9, 7}));
  caller.weights[0] = 5;
  kina_tensor constants[] = {{caller.weights, nullptr}, {}};
  ASSERT_EQ(interface().bind_constants(caller.context, 0, constants), KINA_OK);
  ASSERT_EQ(caller.call({}), KINA_OK);
  EXPECT_EQ(caller.result, std::vector<float>({25, 9}));
}

TEST(Library, RecoversFromAFailedCheck) {
  Caller caller;
  EXPECT_EQ(caller.call(std::vector<float>(1000001)), KINA_CHECK_FAILED);
  EXPECT_EQ(caller.error(), "join.mlir:7:3: 1000001 is over 1000000");
  EXPECT_EQ(caller.call({1}), KINA_OK);
  EXPECT_EQ(caller.error(), "");
}

TEST(Library, RefusesWrongCalls) {
  Caller caller;
  int64_t three = 3, negative = -1, resultSize = 0;
  float x[3] = {};
  kina_tensor result{nullptr, &resultSize};
  auto refusal = [&](int32_t entry, kina_tensor first, kina_tensor second) {
    kina_tensor arguments[] = {first, second};
    EXPECT_EQ(interface().call(caller.context, entry, arguments, &result), KINA_INVALID_ARGUMENT);
    return caller.error();
  };
  EXPECT_EQ(refusal(1, {x, nullptr}, {x, &three}), "the library has no such entry");
  EXPECT_EQ(refusal(0, {x, &three}, {x, &three}),
            "argument 0 of @main has size 3 in dimension 0, not 2");
  EXPECT_EQ(refusal(0, {x, nullptr}, {x, &negative}),
            "argument 1 of @main has size -1 in dimension 0");
  EXPECT_EQ(refusal(0, {x, nullptr}, {x, nullptr}), "argument 1 of @main needs `sizes`");
  EXPECT_EQ(refusal(0, {}, {x, &three}), "argument 0 of @main has no data");
}

TEST(Library, ContextsAreIndependent) {
  auto work = [](float value) {
    Caller caller;
    caller.weights[0] = caller.weights[1] = value;
    for (size_t size = 1; size < 1000000; size *= 3) {
      ASSERT_EQ(caller.call(std::vector<float>(size, value * value)), KINA_OK);
      ASSERT_EQ(caller.result, std::vector<float>(size + 2, value * value));
    }
  };
  interface();
  std::jthread other(work, 2);
  work(3);
}

} // namespace
} // namespace kina
