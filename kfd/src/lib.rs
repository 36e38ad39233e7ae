//! The ioctl structures and numbers of Linux's KFD driver.
