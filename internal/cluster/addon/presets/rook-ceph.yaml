csi: {enableCephfsDriver: false}
