// SPDX-License-Identifier: GPL-2.0
// For test guests: the kernel's own Intel PT driver, over a model of the processor.
#include <linux/module.h>

#include "model.h"

static int __init pt_model_init(void) {
  int error = pt_stepper_init();

  if (error) return error;
  pt_registers_init();
  error = pt_driver_init();
  if (error) {
    pt_stepper_exit();
  } else {
    pt_busy_init();
  }
  return error;
}

static void __exit pt_model_exit(void) {
  pt_busy_exit();
  pt_driver_exit();
  pt_stepper_exit();
}

module_init(pt_model_init);
module_exit(pt_model_exit);
MODULE_DESCRIPTION("A model of Intel Processor Trace, for tests");
MODULE_LICENSE("GPL");
